// Training only computes. With an argument, the same hot functions panic and are traced.
use std::hint::black_box;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

static DROPS: AtomicU32 = AtomicU32::new(0);

struct Guard;

impl Drop for Guard {
    fn drop(&mut self) {
        DROPS.fetch_add(1, Relaxed);
    }
}

#[no_mangle]
#[inline(never)]
pub fn work(path: u32, sum: u32) -> u32 {
    match path {
        0 => (0..50).fold(sum, |s, i| if s & 1 == 1 { s.wrapping_mul(3).wrapping_add(i) } else { s / 2 }),
        1 => panic!("asked to"),
        2 => [1, 2, 3][black_box(sum) as usize],
        3 => std::backtrace::Backtrace::force_capture().to_string().lines().count() as u32,
        4 => sum.rotate_left(3),
        _ => 0,
    }
}

#[no_mangle]
#[inline(never)]
pub fn descend(path: u32, depth: u32) -> u32 {
    let _guard = Guard;
    if depth == 0 {
        black_box(work as fn(u32, u32) -> u32)(path, 27)
    } else {
        black_box(descend(path, depth - 1))
    }
}

fn main() {
    println!("{}", (0..200).fold(0u32, |sum, i| sum.wrapping_add(descend(black_box(0), i % 4))));
    if std::env::args().len() == 1 {
        return;
    }
    DROPS.store(0, Relaxed);
    let panicked = std::panic::catch_unwind(|| descend(1, 3)).is_err();
    let joined = std::thread::spawn(|| descend(2, 3)).join().is_err();
    let drops = DROPS.load(Relaxed);
    let frames = descend(3, 4) - descend(3, 0);
    println!("panicked {panicked} joined {joined} drops {drops} frames {frames}");
}
