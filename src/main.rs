//! Arguments in, exit code out.

fn main() {
    outrigger::kafka::tune_allocator();
    let code = outrigger::cli::main();
    outrigger::kafka::exit(code);
}
