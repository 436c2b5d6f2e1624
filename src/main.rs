//! The command line.

mod cli;

fn main() -> std::process::ExitCode {
    arrowslit::enter();
    sandbox::dispatch_role(&apparatus::ROLES);
    sandbox::dispatch_role(&controls::ROLES);
    #[cfg(feature = "desk")]
    sandbox::dispatch_role(&desk::ROLES);
    cli::main()
}
