use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use sha2::{Digest, Sha256};
use tempfile::{TempDir, tempdir};

use super::*;
use crate::tests::get_fixture_path;

pub fn prepare_local_model(cache_directory: &Path, model_path: &Path) -> Result<PreparedModel, PrepareError> {
    let hub = Hub { endpoint: String::new(), token: None };
    prepare_in_cache(&ModelCache(cache_directory.to_owned()), &hub, model_path.to_str().unwrap())
}

/// A hub on loopback with one repository, `tiny/llama`.
struct MockHub {
    hub: Hub,
    cache_directory: TempDir,
    /// The request line and headers of each request.
    requests: Arc<Mutex<Vec<String>>>,
}

impl MockHub {
    /// Serves `directory`. `corrupt_weights` may modify the body of the weights file after its headers are sent.
    fn new(directory: PathBuf, corrupt_weights: impl Fn(&mut Vec<u8>) + Send + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let hub = Hub { endpoint: format!("http://{}", listener.local_addr().unwrap()), token: Some("t0ken".into()) };
        let mock = Self { hub, cache_directory: tempdir().unwrap(), requests: Arc::default() };
        let requests = Arc::clone(&mock.requests);
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let lines = BufReader::new(&stream).lines().map(Result::unwrap).take_while(|line| !line.is_empty());
                let request = lines.collect::<Vec<_>>().join(" ");
                requests.lock().unwrap().push(request.clone());
                let name = request.split(' ').nth(1).unwrap().strip_prefix("/tiny/llama/resolve/main/");
                let file = name.and_then(|name| fs::read(directory.join(name)).ok());
                let (status, mut body) = (if file.is_some() { 200 } else { 404 }, file.unwrap_or_default());
                let headers =
                    format!("content-length: {}\r\netag: \"{}\"", body.len(), hex::encode(Sha256::digest(&body)));
                write!(stream, "HTTP/1.1 {status} -\r\nconnection: close\r\n{headers}\r\n\r\n").unwrap();
                if request.starts_with("GET") {
                    if name == Some(checkpoint::UNSHARDED_WEIGHTS_FILE) {
                        corrupt_weights(&mut body);
                    }
                    stream.write_all(&body).unwrap();
                }
            }
        });
        mock
    }

    fn get_cache(&self) -> ModelCache {
        ModelCache(self.cache_directory.path().to_owned())
    }

    fn prepare_model(&self, model: &str) -> Result<PreparedModel, PrepareError> {
        prepare_in_cache(&self.get_cache(), &self.hub, model)
    }

    fn count_requests_containing(&self, text: &str) -> usize {
        self.requests.lock().unwrap().iter().filter(|request| request.contains(text)).count()
    }
}

/// Copies the tiny Llama fixture, and replaces `pattern` in its file `file_name`.
fn copy_fixture_with_edit(file_name: &str, pattern: &str, replacement: &str) -> TempDir {
    let directory = tempdir().unwrap();
    for file in fs::read_dir(get_fixture_path("llama")).unwrap().flatten() {
        fs::copy(file.path(), directory.path().join(file.file_name())).unwrap();
    }
    let path = directory.path().join(file_name);
    fs::write(&path, fs::read_to_string(&path).unwrap().replace(pattern, replacement)).unwrap();
    directory
}

#[test]
fn concurrent_calls_download_once_and_later_calls_use_no_network() {
    let mock = MockHub::new(get_fixture_path("llama"), |_| {});
    let prepare_llama = || mock.prepare_model("tiny/llama").unwrap();
    let (first, second) = std::thread::scope(|scope| {
        let thread = scope.spawn(prepare_llama);
        (prepare_llama(), thread.join().unwrap())
    });
    assert_eq!(first, second);
    assert_eq!(mock.count_requests_containing("GET /tiny/llama/resolve/main/model.safetensors"), 1);
    assert_eq!(first.digest, hex::encode(Sha256::digest(fs::read(&first.weights).unwrap())));

    let request_count = mock.count_requests_containing("Bearer t0ken");
    assert_eq!(prepare_llama(), first);
    assert_eq!(mock.count_requests_containing(""), request_count);
    assert_eq!(mock.get_cache().list_models(), [first]);
}

#[test]
fn truncated_or_corrupt_download_is_not_cached_and_next_call_succeeds() {
    let corruptions: [fn(&mut Vec<u8>); 2] = [|body| body.truncate(5000), |body| body[5000] ^= 1];
    for corrupt_body in corruptions {
        let once = std::sync::Once::new();
        let mock = MockHub::new(get_fixture_path("llama"), move |body| once.call_once(|| corrupt_body(body)));
        let error = mock.prepare_model("tiny/llama").unwrap_err();
        assert!(matches!(error, PrepareError::Download { .. }) && !error.is_usage(), "{error}");
        assert_eq!(mock.get_cache().list_models(), []);
        mock.prepare_model("tiny/llama").unwrap();
    }
}

#[test]
fn unknown_model_name_is_not_found() {
    let mock = MockHub::new(get_fixture_path("llama"), |_| {});
    for name in ["tiny/lama", "gpt-4o", "missing/model.gguf", ""] {
        assert!(matches!(mock.prepare_model(name), Err(PrepareError::NotFound { .. })), "{name}");
    }
}

#[test]
fn unsupported_model_is_rejected_before_weights_are_downloaded() {
    for (file_name, pattern, replacement, expected_cause) in [
        ("config.json", r#""llama""#, r#""gemma3""#, "gemma3"),
        ("config.json", r#""default""#, r#""llama3""#, "rotary"),
        ("chat_template.jinja", "im_start", "INST", "ChatML"),
    ] {
        let directory = copy_fixture_with_edit(file_name, pattern, replacement);
        let mock = MockHub::new(directory.path().to_owned(), |_| {});
        let error = mock.prepare_model("tiny/llama").unwrap_err();
        let message = error.to_string();
        assert!(error.is_usage() && message.contains(expected_cause) && message.contains("--base-url"), "{message}");
        assert_eq!(mock.count_requests_containing("safetensors"), 0);
    }
}

#[test]
fn modified_source_or_corrupt_cache_entry_triggers_rebuild() {
    let (cache_directory, model_directory) = (tempdir().unwrap(), copy_fixture_with_edit("config.json", "512", "1024"));
    let prepare_llama = || prepare_local_model(cache_directory.path(), model_directory.path()).unwrap();
    let first = prepare_llama();
    fs::write(&first.weights, "truncated").unwrap();
    // Simulates the scratch directory of an interrupted process.
    fs::create_dir_all(first.weights.with_file_name("scratch/quantized")).unwrap();
    assert_eq!(prepare_llama(), first);
    crate::Engine::load(&first).unwrap();

    fs::copy(get_fixture_path("llama/config.json"), model_directory.path().join("config.json")).unwrap();
    assert_eq!((first.context_length, prepare_llama().context_length), (1024, 512));
}

#[test]
fn gguf_file_is_used_in_place_unless_truncated() {
    let cache_directory = tempdir().unwrap();
    let converted = prepare_local_model(cache_directory.path(), &get_fixture_path("qwen3")).unwrap();
    let bytes = fs::read(&converted.weights).unwrap();
    let path = cache_directory.path().canonicalize().unwrap().join("local.gguf");
    fs::write(&path, &bytes).unwrap();
    assert_eq!(
        prepare_local_model(cache_directory.path(), &path).unwrap(),
        PreparedModel { name: "local.gguf".into(), weights: path.clone(), ..converted }
    );
    for length in [0, 3, 30, 2000, bytes.len() - 100] {
        fs::write(&path, &bytes[..length]).unwrap();
        let error = prepare_local_model(cache_directory.path(), &path).unwrap_err();
        assert!(matches!(error, PrepareError::Unsupported { .. }), "{length} bytes: {error}");
    }
}
