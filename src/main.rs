//! Arguments in, exit code out.

fn main() {
    outrigger::kafka::tune_allocator();
    outrigger::kafka::ignore_file_size_signal();
    let code = outrigger::cli::main();
    outrigger::kafka::exit(code);
}
