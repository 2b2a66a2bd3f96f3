//! Values that are initialised on first use.

use std::marker::PhantomData;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{Acquire, Release};

use once_cell::sync::OnceCell;

use crate::{Mutex, fork};

/// A cell that is written once, and is never partly initialised at a fork.
pub struct OnceLock<T>(OnceCell<T>);

impl<T> OnceLock<T> {
    pub const fn new() -> Self {
        Self(OnceCell::new())
    }

    pub const fn with_value(value: T) -> Self {
        Self(OnceCell::with_value(value))
    }

    #[inline]
    pub fn get(&self) -> Option<&T> {
        self.0.get()
    }

    /// `initialize` runs in a critical section.
    #[inline]
    pub fn get_or_init(&self, initialize: impl FnOnce() -> T) -> &T {
        let Ok(value) = self.get_or_try_init(|| Ok::<_, std::convert::Infallible>(initialize()));
        value
    }

    /// `initialize` runs in a critical section.
    #[inline]
    pub fn get_or_try_init<E>(&self, initialize: impl FnOnce() -> Result<T, E>) -> Result<&T, E> {
        if let Some(value) = self.get() {
            return Ok(value);
        }
        let _fork_guard = fork::defer();
        self.0.get_or_try_init(initialize)
    }

    pub fn take(&mut self) -> Option<T> {
        self.0.take()
    }
}

impl<T> Default for OnceLock<T> {
    fn default() -> Self {
        Self::new()
    }
}

/// A static that each process initialises for itself, for state that refers to threads. No value is ever dropped.
pub struct ProcessLocal<T: 'static> {
    /// The value, with the [`fork::get_generation`] of the process that created it.
    current: AtomicPtr<(usize, T)>,
    initialize: Mutex<fn() -> T>,
    _value: PhantomData<&'static T>,
}

impl<T> ProcessLocal<T> {
    /// `initialize` runs in a critical section.
    pub const fn new(initialize: fn() -> T) -> Self {
        Self { current: AtomicPtr::new(std::ptr::null_mut()), initialize: Mutex::new(initialize), _value: PhantomData }
    }

    #[inline]
    pub fn get(&self) -> &'static T {
        self.get_existing().unwrap_or_else(|| self.create_value())
    }

    #[inline]
    fn get_existing(&self) -> Option<&'static T> {
        // SAFETY: a non-null pointer is to a leaked box, which was published with release ordering and is never written again.
        let (generation, value) = unsafe { self.current.load(Acquire).as_ref()? };
        (*generation == fork::get_generation()).then_some(value)
    }

    #[cold]
    fn create_value(&self) -> &'static T {
        let initialize = self.initialize.lock();
        self.get_existing().unwrap_or_else(|| {
            let entry: &'static _ = Box::leak(Box::new((fork::get_generation(), initialize())));
            self.current.store(std::ptr::from_ref(entry).cast_mut(), Release);
            &entry.1
        })
    }
}
