//! A `desk serve` process, and a minimal HTTP client that sends headers verbatim.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Child, Stdio};
use std::time::Duration;

use crate::harness::TestDirectory;

/// Dropping it sends SIGKILL to the process.
pub struct DeskServer<'a> {
    directory: &'a TestDirectory,
    child: Child,
    pub url: String,
    pub host: String,
    pub cookie: String,
    pub csrf_token: String,
}

pub struct HttpResponse {
    pub status: u16,
    pub text: String,
}

fn extract_between<'a>(text: &'a str, prefix: &str, terminator: char) -> &'a str {
    text.split_once(prefix).and_then(|(_, rest)| rest.split(terminator).next()).unwrap_or_default()
}

/// Polls `condition` for up to 60 s. Returns false on timeout.
pub fn wait_until(mut condition: impl FnMut() -> bool) -> bool {
    for _ in 0..1200 {
        if condition() {
            return true;
        }
        std::thread::sleep(Duration::from_millis(50));
    }
    false
}

impl<'a> DeskServer<'a> {
    pub fn start(directory: &'a TestDirectory, options: &str) -> Self {
        let log = File::options().append(true).create(true).open(directory.path("stderr")).unwrap();
        let mut command = directory.command(&format!("desk serve --verbose --listen 127.0.0.1:0 {options}"));
        command.env_remove("ARROWSLIT_DESK_TOKEN").env_remove("ARROWSLIT_DESK_WEBHOOK");
        let mut child = command.stdout(Stdio::piped()).stderr(log).spawn().unwrap();
        let line = BufReader::new(child.stdout.take().unwrap()).lines().next();
        let url = line.unwrap_or_else(|| panic!("{}", directory.read("stderr"))).unwrap();
        let host = extract_between(&url, "//", '/').into();
        let mut desk = Self { directory, child, url, host, cookie: String::new(), csrf_token: String::new() };
        let sign_in_response = desk.get_page(&format!("/?token={}", extract_between(&desk.url, "=", '\n')));
        desk.cookie = extract_between(&sign_in_response.text, "set-cookie: ", ';').into();
        desk.csrf_token = extract_between(&desk.get_page("/new").text, r#"name="csrf" value=""#, '"').into();
        desk
    }

    pub fn send_request(&self, request_line: &str, headers: &str, fields: &[(&str, &str)]) -> HttpResponse {
        let format_part = |(name, value): &(&str, &str)| {
            format!("--cut-here\r\nContent-Disposition: form-data; name=\"{name}\"\r\n\r\n{value}\r\n")
        };
        let body = if fields.is_empty() {
            String::new()
        } else {
            String::from_iter(fields.iter().map(format_part)) + "--cut-here--"
        };
        let content_headers =
            format!("Content-Type: multipart/form-data; boundary=cut-here\r\nContent-Length: {}", body.len());
        let mut stream = TcpStream::connect(&self.host).unwrap();
        stream
            .write_all(
                format!("{request_line} HTTP/1.1\r\n{headers}\r\n{content_headers}\r\nConnection: close\r\n\r\n{body}")
                    .as_bytes(),
            )
            .unwrap();
        let mut text = String::new();
        stream.read_to_string(&mut text).unwrap();
        HttpResponse { status: text[9..12].parse().unwrap(), text }
    }

    pub fn format_auth_headers(&self) -> String {
        format!("Host: {}\r\nCookie: {}", self.host, self.cookie)
    }

    pub fn get_page(&self, path: &str) -> HttpResponse {
        self.send_request(&format!("GET {path}"), &self.format_auth_headers(), &[])
    }

    pub fn post_form(&self, path: &str, fields: &[(&str, &str)]) -> HttpResponse {
        self.send_request(
            &format!("POST {path}"),
            &self.format_auth_headers(),
            &[&[("csrf", &*self.csrf_token)], fields].concat(),
        )
    }

    /// Waits until the page of case 1 has the form for `action`, submits it, and returns the HTTP status.
    pub fn submit_action(&self, action: &str, fields: &[(&str, &str)]) -> u16 {
        let path = format!("/cases/1/{action}");
        let page = self.wait_for_text("/cases/1", &path);
        self.post_form(
            &path,
            &[&[("revision", extract_between(&page, r#"name="revision" value=""#, '"'))], fields].concat(),
        )
        .status
    }

    #[track_caller]
    pub fn wait_for_text(&self, path: &str, expected: &str) -> String {
        let mut page = String::new();
        let is_present = wait_until(|| {
            page = self.get_page(path).text;
            page.contains(expected)
        });
        assert!(is_present, "{expected:?} is not in: {page}");
        page
    }

    /// Returns the contents of the database and all logs.
    pub fn read_stored_data(&self) -> String {
        let files = std::fs::read_dir(self.directory.path("desk")).unwrap().map(|entry| entry.unwrap().path());
        let bytes = files.chain([self.directory.path("stderr")]).filter_map(|path| std::fs::read(path).ok());
        bytes.map(|bytes| String::from_utf8_lossy(&bytes).into_owned()).collect()
    }
}

impl Drop for DeskServer<'_> {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}
