// Prints how a panic travels through destructors to catch_unwind.
struct Guard(usize);

impl Drop for Guard {
    fn drop(&mut self) {
        println!("leave {}", self.0);
    }
}

#[inline(never)]
fn descend(depth: usize) {
    let _guard = Guard(depth);
    if depth == 0 {
        std::panic::resume_unwind(Box::new(()));
    }
    descend(depth - 1);
}

fn main() {
    let depth = std::env::args().count();
    println!("caught {}", std::panic::catch_unwind(|| descend(depth)).is_err());
}
