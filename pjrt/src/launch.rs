//! Running compiled programs.

use std::mem::ManuallyDrop;
use std::sync::Arc;
use std::{fmt, ptr};

use pjrt_sys::{PJRT_Buffer, PJRT_Event, PJRT_LoadedExecutable};
use smallvec::{SmallVec, smallvec};

use crate::call::{KeepAlive, RawHandle, borrow_slice, call, define_getters, impl_drop, init_struct};
use crate::channels::BoundChannels;
use crate::{Buffer, Client, Device, Error, Event, Executable, ExecuteContext, HostChannels, Plugin, Result};

/// Lists that are nearly always short stay off the heap, since a small program runs in less time than a few allocations.
type ShortList<T> = SmallVec<[T; 8]>;

/// A compiled program, ready to run on its devices.
pub struct LoadedExecutable {
    raw: RawHandle<PJRT_LoadedExecutable>,
    client: Client,
    owner: Arc<ExecutableOwner>,
    output_count: usize,
    device_count: usize,
}

/// Shared with each [`Executable`] of the program, since XLA's point into the loaded one.
struct ExecutableOwner {
    raw: RawHandle<PJRT_LoadedExecutable>,
    client: Client,
}

impl ExecutableOwner {
    fn plugin(&self) -> Plugin {
        self.client.plugin()
    }
}

impl_drop!(ExecutableOwner, PJRT_LoadedExecutable_Destroy, executable);

/// A buffer that a program borrows, or that is donated to it.
#[derive(Debug)]
pub enum Argument<'a> {
    /// The buffer is not modified, even if the program marks the parameter as donated.
    Borrowed(&'a Buffer),
    /// If the program marks this parameter as donated, an output may be computed in the buffer's memory.
    Donated(Buffer),
}

impl<'a> From<&'a Buffer> for Argument<'a> {
    fn from(buffer: &'a Buffer) -> Self {
        Self::Borrowed(buffer)
    }
}

impl From<Buffer> for Argument<'_> {
    fn from(buffer: Buffer) -> Self {
        Self::Donated(buffer)
    }
}

impl Argument<'_> {
    /// The buffer, whether it is borrowed or donated.
    pub fn buffer(&self) -> &Buffer {
        match self {
            Self::Borrowed(buffer) => buffer,
            Self::Donated(buffer) => buffer,
        }
    }
}

/// The optional settings of a [launch](LoadedExecutable::launch).
#[derive(Clone, Copy, Default)]
pub struct LaunchOptions<'a> {
    /// Runs on this device alone, as a [portable](crate::CompileOptions::portable) program requires. A program with
    /// collectives starts once it has been launched on each of its devices.
    pub device: Option<&'a Device>,
    /// A number that is the same in every process that takes part in this launch.
    pub launch_id: i32,
    /// Data for the program's FFI handlers.
    pub context: Option<&'a ExecuteContext>,
    /// For each device of the launch, the callbacks of the program's transfers to and from the host.
    pub channels: &'a [HostChannels],
}

/// The results of a launch on one device.
pub struct Execution {
    /// The program's results, which may not have been computed yet.
    pub outputs: Vec<Buffer>,
    /// The event that completes with the run.
    pub done: Event,
}

impl LoadedExecutable {
    pub(crate) fn new(client: &Client, raw: *mut PJRT_LoadedExecutable) -> Result<Self> {
        let raw = RawHandle::new(raw)?;
        let owner = Arc::new(ExecutableOwner { raw: raw.clone(), client: client.clone() });
        let mut loaded = Self { raw, client: client.clone(), owner, output_count: 0, device_count: 0 };
        (loaded.output_count, loaded.device_count) = (loaded.executable()?.output_count()?, loaded.devices()?.len());
        Ok(loaded)
    }

    /// The client that this belongs to.
    pub fn client(&self) -> &Client {
        &self.client
    }

    /// The C handle, for entries that this crate does not wrap.
    pub fn as_raw(&self) -> *mut PJRT_LoadedExecutable {
        self.raw.get()
    }

    fn plugin(&self) -> Plugin {
        self.client.plugin()
    }

    define_getters! { self as loaded_executable;
        /// The program, to inspect or serialise.
        pub fn executable() -> Executable = PJRT_LoadedExecutable_GetExecutable
            => |args| Executable::new(KeepAlive::new(self.plugin(), self.owner.clone()), args.executable)?;
    }

    define_getters! { self as executable;
        /// The devices of this process that it runs on.
        pub fn devices() -> Vec<Device> = PJRT_LoadedExecutable_AddressableDevices
            => |args| self.client.wrap_devices(borrow_slice(args.addressable_devices, args.num_addressable_devices))?;
    }

    /// Starts a program of one device and returns its outputs, which may not have been computed yet. A failure later in
    /// the run is the error of each output; a program with no outputs is waited for. The arguments stay valid.
    pub fn run(&self, arguments: &[&Buffer]) -> Result<Vec<Buffer>> {
        self.run_donating(arguments.iter().map(|&buffer| Argument::Borrowed(buffer)))
    }

    /// Like [`run`](Self::run), but the program may reuse the memory of the arguments that are passed by value.
    pub fn run_donating<'a>(&self, arguments: impl IntoIterator<Item = Argument<'a>>) -> Result<Vec<Buffer>> {
        let arguments: ShortList<_> = arguments.into_iter().collect();
        let mut done = [ptr::null_mut()];
        let events = (self.output_count == 0).then_some(&mut done[..]);
        let outputs = self.execute(&[&arguments], LaunchOptions::default(), &BoundChannels::default(), events)?;
        if self.output_count == 0 {
            Event::new(&self.client, done[0])?.wait()?;
        }
        Ok(outputs)
    }

    /// Starts the program with one list of arguments for each of its [devices](Self::devices).
    pub fn launch(&self, arguments: Vec<Vec<Argument<'_>>>, options: LaunchOptions<'_>) -> Result<Vec<Execution>> {
        let lists: ShortList<_> = arguments.iter().map(Vec::as_slice).collect();
        let mut events = vec![ptr::null_mut(); lists.len()];
        let channels = Arc::new(BoundChannels::new(self.plugin(), options.channels, lists.len())?);
        let mut outputs = self.execute(&lists, options, &channels, Some(&mut events))?.into_iter();
        // Each device's reference is leaked unless its event releases it.
        let references =
            Vec::from_iter(events.iter().map(|_| (!channels.is_empty()).then(|| ManuallyDrop::new(channels.clone()))));
        let execution = |(event, reference): (_, Option<_>)| {
            let done = Event::new(&self.client, event)?;
            reference.map(|reference| done.on_ready(|_| drop(ManuallyDrop::into_inner(reference)))).transpose()?;
            Ok(Execution { outputs: outputs.by_ref().take(self.output_count).collect(), done })
        };
        events.into_iter().zip(references).map(execution).collect()
    }

    /// Returns the outputs, ordered by device. `events` has one element for each of `lists`.
    fn execute(
        &self,
        lists: &[&[Argument<'_>]],
        options: LaunchOptions<'_>,
        channels: &BoundChannels,
        events: Option<&mut [*mut PJRT_Event]>,
    ) -> Result<Vec<Buffer>> {
        let argument_count = self.check_arguments(lists, options)?;
        let inputs: ShortList<_> = lists.iter().copied().flatten().map(|argument| argument.buffer().as_raw()).collect();
        let is_borrowed = |&index: &usize| lists.iter().any(|list| matches!(list[index], Argument::Borrowed(_)));
        let non_donatable: ShortList<_> = (0..argument_count).filter(is_borrowed).map(|index| index as i64).collect();
        let mut outputs: ShortList<*mut PJRT_Buffer> = smallvec![ptr::null_mut(); lists.len() * self.output_count];
        let (first_input, first_output) = (inputs.as_ptr(), outputs.as_mut_ptr());
        let input_lists: ShortList<_> =
            (0..lists.len()).map(|list| first_input.wrapping_add(list * argument_count)).collect();
        let output_lists: ShortList<_> =
            (0..lists.len()).map(|list| first_output.wrapping_add(list * self.output_count)).collect();
        // SAFETY: every handle is alive and this client's, and each list is as long as the plugin expects. The
        // caller keeps `channels` until the events are ready.
        unsafe {
            let raw_options = init_struct!(PJRT_ExecuteOptions {
                launch_id: options.launch_id,
                non_donatable_input_indices: non_donatable.as_ptr(),
                num_non_donatable_input_indices: non_donatable.len(),
                context: options.context.map_or(ptr::null_mut(), |context| context.raw.get()),
            });
            channels.with_options(lists.len(), raw_options, |raw_options| {
                call!(
                    self.plugin(),
                    PJRT_LoadedExecutable_Execute {
                        executable: self.raw.get(),
                        options: raw_options,
                        argument_lists: input_lists.as_ptr(),
                        num_devices: lists.len(),
                        num_args: argument_count,
                        output_lists: output_lists.as_ptr(),
                        device_complete_events: events.map_or(ptr::null_mut(), <[_]>::as_mut_ptr),
                        execute_device: options.device.map_or(ptr::null_mut(), Device::as_raw),
                    }
                )
            })
        }?;
        outputs.iter().map(|&output| Buffer::new(&self.client, output)).collect()
    }

    /// Checks the preconditions that plugins do not, and returns the length of each list.
    fn check_arguments(&self, lists: &[&[Argument<'_>]], options: LaunchOptions<'_>) -> Result<usize> {
        options.device.map_or(Ok(()), |device| self.client.check_owns(device.client(), "the device"))?;
        options.context.map_or(Ok(()), |context| self.client.check_owns(&context.client, "the context"))?;
        let devices = if options.device.is_some() { 1 } else { self.device_count };
        if devices == 0 {
            return Err(Error::invalid("the program has no device of its own, so a launch must name one"));
        }
        if lists.len() != devices || lists.iter().any(|list| list.len() != lists[0].len()) {
            let lengths: Vec<_> = lists.iter().map(|list| list.len()).collect();
            return Err(Error::invalid(format_args!(
                "the program runs on {devices} devices, and needs as many equally long lists of arguments, not {lengths:?}"
            )));
        }
        let mut arguments = lists.iter().copied().flatten();
        arguments.try_for_each(|argument| self.client.check_owns(argument.buffer().client(), "an argument"))?;
        Ok(lists[0].len())
    }
}

impl fmt::Debug for LoadedExecutable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = self.executable().and_then(|executable| executable.name());
        f.debug_tuple("LoadedExecutable").field(&name.unwrap_or_default()).finish()
    }
}
