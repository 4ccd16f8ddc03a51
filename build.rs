// `sqlx::migrate!` cannot tell cargo about a new file.
fn main() {
    println!("cargo:rerun-if-changed=migrations");
}
