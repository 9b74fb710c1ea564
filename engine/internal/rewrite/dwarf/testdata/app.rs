use std::hint::black_box;

#[inline(never)]
#[no_mangle]
fn observe(value: u32, step: u32) -> u32 {
    black_box(value) + step
}

#[inline(never)]
#[no_mangle]
fn classify(kind: u32, value: u32) -> u32 {
    match kind % 3 {
        0 => (0..kind).map(|i| observe(value, i)).fold(0, u32::wrapping_add),
        1 => value.checked_mul(kind).map_or(0, |v| observe(v, 1) + 1),
        _ => observe(value, kind) / 2, // break
    }
}

fn main() {
    let total = (0..black_box(7)).fold(1, |total, round| classify(round, total) % 1000);
    println!("{total}");
}
