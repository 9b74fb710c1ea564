//! Finds the start below a limit with the longest Collatz sequence.

use std::process::ExitCode;

fn steps(mut n: u64) -> u32 {
    let mut count = 0;
    while n != 1 {
        n = if n % 2 == 0 { n / 2 } else { 3 * n + 1 };
        count += 1;
    }
    count
}

fn main() -> ExitCode {
    let limit = std::env::args().nth(1).and_then(|text| text.parse().ok());
    match limit.and_then(|limit: u32| (1..limit.into()).max_by_key(|&n| steps(n))) {
        Some(start) => {
            println!("{start} takes {} steps", steps(start));
            ExitCode::SUCCESS
        }
        None => {
            eprintln!("usage: collatz LIMIT, which is 2 or more");
            ExitCode::from(2)
        }
    }
}
