#[global_allocator]
static ALLOCATOR: tidegate::Allocator = tidegate::Allocator;

fn main() -> std::process::ExitCode {
    tidegate::Builder::new().run()
}
