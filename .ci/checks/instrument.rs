//! `instrument PTX FOLDER KERNEL:MASK...` writes each checked kernel to `FOLDER/KERNEL.ptx`, or prints why
//! it is refused. A mask has a `p` for each parameter that is a pointer, and a `v` for each other.

use std::{env, fs, io};

use cuda_driver::internal::checks::Source;

fn main() -> io::Result<()> {
    let arguments: Vec<_> = env::args().collect();
    let source = Source::new(vec![fs::read_to_string(&arguments[1])?]);
    for (kernel, mask) in arguments[3..].iter().filter_map(|it| it.split_once(':')) {
        let is_pointer: Vec<_> = mask.chars().map(|letter| letter == 'p').collect();
        match source.instrument(kernel, &is_pointer, None) {
            Ok(checked) => fs::write(format!("{}/{kernel}.ptx", arguments[2]), checked.ptx)?,
            Err(error) => println!("{kernel} {error}"),
        }
    }
    Ok(())
}
