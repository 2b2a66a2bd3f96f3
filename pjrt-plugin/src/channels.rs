//! The caller's send and receive callbacks, and the streams through which it answers a `recv`.

use std::ffi::c_void;
use std::sync::Arc;

use ferro_ffi::HostChannels;
use ferro_sync::Mutex;
use pjrt_sys::*;

use crate::convert::{self, borrow_handle, borrow_slice, define_getters, into_handle};
use crate::{error, event};
use ferro_backend::{Error, Event, Promise, Result};

/// The callbacks of one device in one execution.
pub struct ChannelCallbacks {
    senders: Vec<PJRT_SendCallbackInfo>,
    receivers: Vec<PJRT_RecvCallbackInfo>,
    /// The completion of the last stream, or the error of the execution once it has been poisoned.
    state: Mutex<Result<Event>>,
}

// SAFETY: PJRT lets any thread call the callbacks until the execution ends.
unsafe impl Send for ChannelCallbacks {}
// SAFETY: as for `Send`.
unsafe impl Sync for ChannelCallbacks {}

/// A `PJRT_CopyToDeviceStream`. Destroying it before it is complete fails the `recv`.
struct ReceiveStream {
    total_bytes: usize,
    contents: Arc<Mutex<StreamContents>>,
    promise: Promise,
}

#[derive(Default)]
struct StreamContents {
    /// The `recv` takes this once it is complete.
    data: Vec<u8>,
    received_bytes: usize,
}

impl ChannelCallbacks {
    /// `list_index` is the index of the device among those of the call.
    pub unsafe fn from_options(options: &PJRT_ExecuteOptions, list_index: usize) -> Result<Self> {
        unsafe fn copy_list<T: Copy>(lists: *mut *mut T, list_index: usize, len: usize) -> Result<Vec<T>> {
            if len == 0 {
                return Ok(Vec::new());
            }
            Ok(borrow_slice(borrow_slice(lists, list_index + 1)?[list_index], len)?.to_vec())
        }
        Ok(Self {
            senders: copy_list(options.send_callbacks, list_index, options.num_send_ops)?,
            receivers: copy_list(options.recv_callbacks, list_index, options.num_recv_ops)?,
            state: Mutex::new(Ok(Event::READY)),
        })
    }

    /// If `outcome` fails, so do the current `recv` and all later transfers.
    pub fn close_after(self, outcome: &Event) -> Arc<dyn HostChannels> {
        let callbacks = Arc::new(self);
        let shared = callbacks.clone();
        outcome.on_ready(move |outcome| {
            let Err(error) = outcome else { return };
            let previous = std::mem::replace(&mut *shared.state.lock(), Err(error.clone()));
            previous.iter().for_each(|stream| _ = stream.fail(error.clone()));
        });
        callbacks
    }
}

impl HostChannels for ChannelCallbacks {
    fn send(&self, channel: i64, data: &[u8]) -> Result<(), ferro_ffi::Error> {
        unsafe extern "C" fn delete_chunk(_: *mut c_void, owner: *mut c_void) {
            _ = convert::destroy_handle::<Vec<u8>, _>(owner);
        }
        self.state.lock().clone().map_err(to_ffi_error)?;
        let info = self.senders.iter().find(|info| info.channel_id == channel);
        let callback = info.and_then(|info| Some((info.send_callback?, info.user_arg)));
        let (callback, user_arg) = callback.ok_or_else(|| make_missing_error("send", channel))?;
        let (mut copy, size) = (data.to_vec(), data.len());
        let mut chunk = PJRT_Chunk {
            data: copy.as_mut_ptr().cast(),
            size,
            deleter: Some(delete_chunk),
            deleter_arg: into_handle(copy),
        };
        let mut make_error: PJRT_CallbackError = Some(error::make_callback_error);
        // SAFETY: the callback takes ownership of the chunk, and any error comes from `make_error`.
        unsafe { error::from_raw(callback(&raw mut chunk, &raw mut make_error, size, true, user_arg)) }
            .map_err(to_ffi_error)
    }

    fn receive(&self, channel: i64, total_bytes: usize) -> Result<Vec<u8>, ferro_ffi::Error> {
        let info = self.receivers.iter().find(|info| info.channel_id == channel);
        let callback = info.and_then(|info| Some((info.recv_callback?, info.user_arg)));
        let (callback, user_arg) = callback.ok_or_else(|| make_missing_error("recv", channel))?;
        let ((complete, promise), contents) = (Event::pending(), Arc::<Mutex<StreamContents>>::default());
        *self.state.lock().as_mut().map_err(|error| to_ffi_error(error.clone()))? = complete.clone();
        if total_bytes == 0 {
            promise.set_result(Ok(()));
        }
        // SAFETY: the callback takes ownership of the stream.
        unsafe { callback(into_handle(ReceiveStream { total_bytes, contents: contents.clone(), promise }), user_arg) };
        let outcome = complete.wait();
        let StreamContents { data, received_bytes } = &mut *contents.lock();
        outcome.map(|()| std::mem::take(data)).map_err(|error| {
            let message = format_args!(
                "the stream of channel {channel} was destroyed after {received_bytes} of {total_bytes} bytes"
            );
            to_ffi_error(Error::new(error.code(), message))
        })
    }
}

fn make_missing_error(kind: &str, channel: i64) -> ferro_ffi::Error {
    to_ffi_error(Error::invalid(format_args!("the execute options have no {kind} callback for channel {channel}")))
}

fn to_ffi_error(error: Error) -> ferro_ffi::Error {
    ferro_ffi::Error { code: error.code().0, message: error.message().into() }
}

impl ReceiveStream {
    fn append(&self, chunk: &[u8]) -> Result<()> {
        let (mut contents, total_bytes) = (self.contents.lock(), self.total_bytes);
        let received_bytes = contents.received_bytes;
        if received_bytes == total_bytes || chunk.len() > total_bytes - received_bytes {
            let message =
                format_args!("cannot add {} bytes to a stream that has {received_bytes} of {total_bytes}", chunk.len());
            return Err(Error::new(PJRT_Error_Code_FAILED_PRECONDITION, message));
        }
        contents.data.extend_from_slice(chunk);
        contents.received_bytes += chunk.len();
        drop(contents);
        if received_bytes + chunk.len() == total_bytes {
            self.promise.set_result(Ok(()));
        }
        Ok(())
    }
}

pub unsafe fn destroy_stream(args: &mut PJRT_CopyToDeviceStream_Destroy_Args) -> Result<()> {
    convert::destroy_handle::<ReceiveStream, _>(args.stream)
}

define_getters! {
    add_chunk(args: PJRT_CopyToDeviceStream_AddChunk_Args, stream: ReceiveStream = stream) {
        let chunk: &PJRT_Chunk = borrow_handle(args.chunk)?;
        let outcome = borrow_slice(chunk.data.cast(), chunk.size).and_then(|bytes| stream.append(bytes));
        chunk.deleter.inspect(|delete| delete(chunk.data, chunk.deleter_arg));
        args.transfer_complete = event::into_raw(outcome.map_or_else(Event::failed, |()| Event::READY));
    }
    get_total_bytes(args: PJRT_CopyToDeviceStream_TotalBytes_Args, stream: ReceiveStream = stream) {
        args.total_bytes = stream.total_bytes as i64;
    }
    get_current_bytes(args: PJRT_CopyToDeviceStream_CurrentBytes_Args, stream: ReceiveStream = stream) {
        args.current_bytes = stream.contents.lock().received_bytes as i64;
    }
    get_granule_size(args: PJRT_CopyToDeviceStream_GranuleSize_Args, _stream: ReceiveStream = stream) {
        args.granule_size_in_bytes = 1;
    }
}
