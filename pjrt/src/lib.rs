//! A safe client for any [PJRT](https://openxla.org/xla/pjrt) plugin.
//!
//! A [`Client`] compiles StableHLO into a [`LoadedExecutable`], which turns [`Buffer`]s into more buffers. With the
//! feature `cpu`, Ferro is linked in and `Client::cpu()` needs nothing installed; [`Client::load`] starts any other
//! plugin. Every handle is `Send + Sync`, keeps alive what it needs, and frees itself.
//!
//! A program comes from JAX or PyTorch as text or bytecode, or is written in Rust with a [`Graph`]. A [`Model`]
//! adds ONNX, named inputs and variable shapes.
//!
//! ```
//! # #[cfg(feature = "cpu")] {
//! let client = pjrt::Client::cpu()?;
//! let square = client.compile(
//!     "func.func @main(%x: tensor<3xf32>) -> tensor<3xf32> {
//!        %y = stablehlo.multiply %x, %x : tensor<3xf32>
//!        return %y : tensor<3xf32>
//!      }",
//! )?;
//! let x = client.buffer(&[1f32, 2., 3.], &[3])?;
//! assert_eq!(square.run(&[&x])?[0].to_vec::<f32>()?, [1., 4., 9.]);
//! # }
//! # Ok::<(), pjrt::Error>(())
//! ```
//!
//! # Features
//!
//! - `cpu`: Ferro with its portable executor, built by cargo alone.
//! - `llvm`: `cpu` with native code as well. Building needs LLVM 22.
//! - `tosa`: `cpu` with TOSA programs as well. Building needs MLIR 22.
//! - `onnx`: `cpu`, and ONNX files for [`Model`].
//! - `cuda`, `rocm`, `wgpu`: Ferro's GPU runtime, as `Client::cuda()`, `Client::rocm()` and `Client::vulkan()`.
//! - `ndarray`: conversions between [`Array`] and that crate's arrays.
//! - `safetensors`: `SafeTensors`, for memory-mapped weights.
#![warn(missing_docs)]
#![allow(clippy::needless_update, reason = "one macro zeroes the rest of every C struct, even where nothing is left")]

mod array;
mod buffer;
mod call;
mod channels;
mod client;
mod compile;
mod deferred;
mod device;
mod error;
mod event;
mod executable;
mod extensions;
mod graph;
mod launch;
mod model;
#[cfg(feature = "ndarray")]
mod ndarray;
mod plugin;
#[cfg(feature = "safetensors")]
mod safetensors;
mod shape;
mod store;
mod topology;
mod tpu;
mod transfer;
mod value;

pub use array::{Array, ArrayView};
pub use buffer::{Buffer, Download};
pub use channels::{HostChannels, ReceiveStream};
pub use client::{Client, ClientOptions};
pub use compile::CompileOptions;
pub use deferred::{AliasPromise, DeferredRead, Dependency};
pub use device::{Device, Memory, MemoryStats};
pub use error::{Code, Error, Result};
pub use event::Event;
pub use executable::{Executable, MemoryUsage};
pub use extensions::{ExecuteContext, MemoryDescription, Profiler, RawBuffer};
pub use ferro_trace as trace;
pub use graph::{Graph, Operand, Tensor};
pub use half::{bf16, f16};
pub use launch::{Argument, Execution, LaunchOptions, LoadedExecutable};
pub use model::{Dimension, Model, ModelCall, ModelFormat, ModelInput, NamedArrays, ValueInfo};
pub use num_complex::Complex;
pub use pjrt_sys as sys;
pub use plugin::Plugin;
pub use shape::{DType, Element, Shape};
pub use store::KeyValueStore;
pub use topology::{DeviceDescription, Topology};
pub use transfer::{DmaMemory, TransferManager};
pub use value::{Attributes, Value};

#[cfg(feature = "safetensors")]
pub use crate::safetensors::SafeTensors;
