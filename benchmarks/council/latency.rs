//! Measures the latency of `arrowslit council` with three members, against a server with a fixed response time.
//!
//! Usage: council-latency BINARY [MILLISECONDS]

use std::process::Command;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use scripted::{Response, Server};

const RUN_COUNT: usize = 5;
const TARGET_ROUND_TRIPS: f64 = 3.2;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut arguments = std::env::args().skip(1);
    let binary = arguments.next().ok_or("usage: council-latency BINARY [MILLISECONDS]")?;
    let latency = Duration::from_millis(arguments.next().map_or(Ok(500), |text| text.parse())?);
    println!(
        "round trips of {latency:?}, over {RUN_COUNT} runs; the target for concurrent calls is {TARGET_ROUND_TRIPS}"
    );
    for (name, is_serialized) in [("concurrent", false), ("in turn", true)] {
        let request_lock = Mutex::new(());
        let server = Server::start(move |request| {
            let _guard = is_serialized.then(|| request_lock.lock());
            std::thread::sleep(latency);
            Response::text(if request.is_constrained() { r#"{"ranking": ["A", "B"]}"# } else { "An answer." })
        });
        let mut command = Command::new(&binary);
        command.args([
            "council",
            "Why?",
            "--member",
            "a",
            "--member",
            "b",
            "--member",
            "c",
            "--base-url",
            &server.url(),
        ]);
        command.env_remove("ARROWSLIT_API_KEY");
        let mut round_trips = Vec::new();
        for _ in 0..RUN_COUNT {
            let start_time = Instant::now();
            let output = command.output()?;
            round_trips.push(start_time.elapsed().div_duration_f64(latency));
            assert!(output.status.success(), "{output:?}");
        }
        assert_eq!(server.received().len(), 7 * RUN_COUNT);
        round_trips.sort_by(f64::total_cmp);
        println!(
            "{name:<11} median {:.2}, from {:.2} to {:.2}",
            round_trips[RUN_COUNT / 2],
            round_trips[0],
            round_trips[RUN_COUNT - 1]
        );
    }
    Ok(())
}
