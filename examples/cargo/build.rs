//! Makes Cargo link again when the profile changes.

fn main() {
    for variable in ["POSTLINK_PROFILE", "POSTLINK_FLAGS"] {
        println!("cargo:rerun-if-env-changed={variable}");
    }
    match std::env::var("POSTLINK_PROFILE") {
        Ok(path) if !path.is_empty() => println!("cargo:rerun-if-changed={path}"),
        _ => {}
    }
}
