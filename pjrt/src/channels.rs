//! The host's end of a program's `send`, `recv`, `infeed` and `outfeed`.

use std::ffi::c_void;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use pjrt_sys::*;

use crate::call::{RawHandle, borrow_slice, call, define_getters, impl_drop, run_callback};
use crate::{Error, Plugin, Result};

type Sender = Arc<dyn Fn(&[u8]) -> Result<()> + Send + Sync>;
type Receiver = Arc<dyn Fn(ReceiveStream) + Send + Sync>;

/// The callbacks of one device in a [launch](crate::LaunchOptions::channels). They run on the plugin's threads, once for
/// each array that the program transfers.
#[derive(Clone, Default)]
pub struct HostChannels {
    senders: Vec<(i64, Sender)>,
    receivers: Vec<(i64, Receiver)>,
}

impl HostChannels {
    /// The channel of `infeed` and `outfeed` on Ferro.
    pub const FEED: i64 = 0;

    /// No callbacks.
    pub fn new() -> Self {
        Self::default()
    }

    /// Passes the bytes of each `send` on `channel` to `callback`, whose error fails the run.
    #[must_use]
    pub fn on_send(mut self, channel: i64, callback: impl Fn(&[u8]) -> Result<()> + Send + Sync + 'static) -> Self {
        self.senders.push((channel, Arc::new(callback)));
        self
    }

    /// Passes a stream to `callback` for each `recv` on `channel`. The program waits until any thread has filled it.
    #[must_use]
    pub fn on_receive(mut self, channel: i64, callback: impl Fn(ReceiveStream) + Send + Sync + 'static) -> Self {
        self.receivers.push((channel, Arc::new(callback)));
        self
    }
}

/// The contents of one `recv`. Dropping it before it is full fails the run.
pub struct ReceiveStream {
    raw: RawHandle<PJRT_CopyToDeviceStream>,
    plugin: Plugin,
}

impl_drop!(ReceiveStream, PJRT_CopyToDeviceStream_Destroy, stream);

impl ReceiveStream {
    fn plugin(&self) -> Plugin {
        self.plugin
    }

    define_getters! { self as stream;
        /// The size of the array.
        pub fn total_bytes() -> usize = PJRT_CopyToDeviceStream_TotalBytes => |args| args.total_bytes as usize;
        /// The number of bytes written so far.
        pub fn current_bytes() -> usize = PJRT_CopyToDeviceStream_CurrentBytes => |args| args.current_bytes as usize;
        /// The size of each write is a multiple of this.
        pub fn granule_bytes() -> usize = PJRT_CopyToDeviceStream_GranuleSize
            => |args| args.granule_size_in_bytes as usize;
    }

    /// Appends `bytes`, and waits for their transfer.
    pub fn write(&mut self, bytes: &[u8]) -> Result<()> {
        unsafe extern "C" fn delete_chunk(_: *mut c_void, owner: *mut c_void) {
            // SAFETY: the plugin calls this once, with the box from below.
            drop(unsafe { Box::from_raw(owner.cast::<Vec<u8>>()) });
        }
        let mut copy = bytes.to_vec();
        let (data, deleter_arg) = (copy.as_mut_ptr().cast(), Box::into_raw(Box::new(copy)).cast());
        let chunk = &mut PJRT_Chunk { data, size: bytes.len(), deleter: Some(delete_chunk), deleter_arg };
        // SAFETY: the stream is alive, the plugin takes ownership of the chunk, and we own the returned event.
        unsafe {
            let event = call!(self.plugin, PJRT_CopyToDeviceStream_AddChunk { stream: self.raw.get(), chunk })?
                .transfer_complete;
            let outcome = call!(self.plugin, PJRT_Event_Await { event }).map(drop);
            call!(self.plugin, PJRT_Event_Destroy { event }).and(outcome)
        }
    }
}

/// The targets of the callbacks' `user_arg`s, which must outlive the execution. Each list is ordered by device.
#[derive(Default)]
pub(crate) struct BoundChannels {
    senders: Vec<(i64, Sender)>,
    receivers: Vec<(i64, (Receiver, Plugin))>,
}

impl BoundChannels {
    pub fn new(plugin: Plugin, channels: &[HostChannels], device_count: usize) -> Result<Self> {
        let count = |channels: &HostChannels| (channels.senders.len(), channels.receivers.len());
        if ![0, device_count].contains(&channels.len())
            || channels.iter().any(|each| count(each) != count(&channels[0]))
        {
            let counts: Vec<_> = channels.iter().map(count).collect();
            return Err(Error::invalid(format_args!(
                "each of the {device_count} devices needs equally many send and receive callbacks, not {counts:?}"
            )));
        }
        let receivers = channels.iter().flat_map(|each| each.receivers.clone());
        Ok(Self {
            senders: channels.iter().flat_map(|each| each.senders.clone()).collect(),
            receivers: receivers.map(|(channel, callback)| (channel, (callback, plugin))).collect(),
        })
    }

    pub fn is_empty(&self) -> bool {
        self.senders.is_empty() && self.receivers.is_empty()
    }

    /// Calls `execute` with `options` that list the callbacks.
    pub fn with_options<T>(
        &self,
        device_count: usize,
        mut options: PJRT_ExecuteOptions,
        execute: impl FnOnce(&mut PJRT_ExecuteOptions) -> T,
    ) -> T {
        fn split_by_device<T>(infos: &mut [T], device_count: usize) -> (Vec<*mut T>, usize) {
            let (first, len) = (infos.as_mut_ptr(), infos.len() / device_count);
            ((0..device_count).map(|device| first.wrapping_add(device * len)).collect(), len)
        }
        if self.is_empty() {
            return execute(&mut options);
        }
        let mut senders = Vec::from_iter(self.senders.iter().map(|(channel, target)| PJRT_SendCallbackInfo {
            channel_id: *channel,
            user_arg: std::ptr::from_ref(target).cast_mut().cast(),
            send_callback: Some(send),
        }));
        let mut receivers = Vec::from_iter(self.receivers.iter().map(|(channel, target)| PJRT_RecvCallbackInfo {
            channel_id: *channel,
            user_arg: std::ptr::from_ref(target).cast_mut().cast(),
            recv_callback: Some(receive),
        }));
        let (mut send_lists, send_count) = split_by_device(&mut senders, device_count);
        let (mut receive_lists, receive_count) = split_by_device(&mut receivers, device_count);
        (options.send_callbacks, options.num_send_ops) = (send_lists.as_mut_ptr(), send_count);
        (options.recv_callbacks, options.num_recv_ops) = (receive_lists.as_mut_ptr(), receive_count);
        execute(&mut options)
    }
}

unsafe extern "C" fn send(
    chunk: *mut PJRT_Chunk,
    make_error: *mut PJRT_CallbackError,
    _total_bytes: usize,
    _is_last: bool,
    user_arg: *mut c_void,
) -> *mut PJRT_Error {
    // SAFETY: `user_arg` is a `Sender` that outlives the execution, and the callback owns the chunk.
    unsafe {
        let (callback, chunk) = (&*user_arg.cast::<Sender>(), &*chunk);
        let error =
            run_callback(make_error, "the send callback", || callback(borrow_slice(chunk.data.cast(), chunk.size)));
        chunk.deleter.inspect(|delete| delete(chunk.data, chunk.deleter_arg));
        error
    }
}

unsafe extern "C" fn receive(stream: *mut PJRT_CopyToDeviceStream, user_arg: *mut c_void) {
    // SAFETY: `user_arg` is a `Receiver` and its plugin, which outlive the execution.
    let (callback, plugin) = unsafe { &*user_arg.cast::<(Receiver, Plugin)>() };
    // A panic drops the stream, which fails the run.
    let _ = catch_unwind(AssertUnwindSafe(|| {
        RawHandle::new(stream).map(|raw| callback(ReceiveStream { raw, plugin: *plugin }))
    }));
}
