//! Thread pool access and runtime SIMD dispatch.

use std::sync::Mutex;

use candle_core::utils::{barrier_pool, get_num_threads};

/// Returns the vector extensions that this CPU supports and the engine's kernels use.
pub fn detect_vector_instructions() -> Vec<&'static str> {
    macro_rules! detect_features {
        ($check:ident: $($name:tt),*) => {
            [$(($name, std::arch::$check!($name))),*]
                .into_iter()
                .filter_map(|(name, is_supported)| is_supported.then_some(name))
                .collect()
        };
    }
    cfg_select! {
        target_arch = "x86_64" => {
            detect_features!(is_x86_feature_detected: "avx2", "avxvnni", "avx512f", "avx512vnni")
        }
        target_arch = "aarch64" => { detect_features!(is_aarch64_feature_detected: "neon", "dotprod", "i8mm") }
        _ => { Vec::new() }
    }
}

/// Returns the environment variables for a process that loads an [`Engine`](crate::Engine). Both are read at startup.
///
/// By default candle starts one spinning thread for each core of the host, even if a container or `taskset` allows
/// fewer. Huge pages avoid about 500,000 page faults while the weights load.
pub fn get_engine_environment() -> [(&'static str, String); 2] {
    const THREAD_COUNT_VARIABLE: &str = "CANDLE_NUM_THREADS";
    let available_cores = std::thread::available_parallelism().map_or(1, usize::from);
    let thread_count =
        std::env::var(THREAD_COUNT_VARIABLE).unwrap_or_else(|_| get_num_threads().min(available_cores).to_string());
    [(THREAD_COUNT_VARIABLE, thread_count), ("GLIBC_TUNABLES", "glibc.malloc.hugetlb=1".into())]
}

/// Starts candle's thread pool and returns its thread count. Must precede confinement: candle reads files to count
/// cores.
pub fn start_thread_pool() -> usize {
    barrier_pool().n_workers() + 1
}

/// Distributes `items` over the threads of the matrix kernels. A second pool would compete with their spin-waiting.
pub fn process_in_parallel<Item>(items: impl ExactSizeIterator<Item = Item> + Send, process: impl Fn(Item) + Sync) {
    let is_serial = items.len() < 2;
    let items = Mutex::new(items);
    let drain_items = |_thread_index| std::iter::from_fn(|| items.lock().ok()?.next()).for_each(&process);
    if is_serial { drain_items(0) } else { barrier_pool().execute(drain_items) }
}

/// Runs `kernel` with AVX2 if the CPU supports it, although the default target does not enable it. `kernel` and every
/// function that it calls must be `#[inline(always)]`.
#[inline(always)]
pub fn run_with_simd<Output>(kernel: impl FnOnce() -> Output) -> Output {
    #[cfg(target_arch = "x86_64")]
    if let Some(avx2) = pulp::x86::V3::try_new() {
        return avx2.vectorize(kernel);
    }
    kernel()
}
