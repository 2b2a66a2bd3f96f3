// Error: its public functions are ["first", "second"], and the command's `--entry` selects one
func.func @first() { return }
func.func @second() { return }
