//! How a partitioned program's arrays are sharded over its devices.

use pjrt_sys::{PJRT_Extension_Type_Shardings, PJRT_Shardings_Extension};

use crate::call::{call, copy_byte_strings};
use crate::{Executable, Result};

impl Executable {
    /// A serialised `xla.OpSharding` for each parameter, or none if the program is not partitioned.
    pub fn parameter_shardings(&self) -> Result<Vec<Vec<u8>>> {
        let (entry, executable) =
            (self.get_shardings_table()?.PJRT_Shardings_PJRT_Executable_ParameterShardings, self.raw.get());
        // SAFETY: the executable is alive, and owns the returned strings.
        unsafe {
            let args =
                call!(self.plugin(), PJRT_Shardings_PJRT_Executable_ParameterShardings { executable } via entry)?;
            Ok(copy_byte_strings(args.shardings, args.sharding_sizes, args.num_parameters))
        }
    }

    /// A serialised `xla.OpSharding` for each output, or none if the program is not partitioned.
    pub fn output_shardings(&self) -> Result<Vec<Vec<u8>>> {
        let (entry, executable) =
            (self.get_shardings_table()?.PJRT_Shardings_PJRT_Executable_OutputShardings, self.raw.get());
        // SAFETY: the executable is alive, and owns the returned strings.
        unsafe {
            let args = call!(self.plugin(), PJRT_Shardings_PJRT_Executable_OutputShardings { executable } via entry)?;
            Ok(copy_byte_strings(args.shardings, args.sharding_sizes, args.num_outputs))
        }
    }

    fn get_shardings_table(&self) -> Result<PJRT_Shardings_Extension> {
        // SAFETY: the table type matches the extension type.
        unsafe { self.plugin().extension(PJRT_Extension_Type_Shardings, "Shardings") }
    }
}
