//! Parses a multipart form in memory. Uploads are never written to disk.

use std::collections::HashMap;

use http_body_util::BodyExt;
use hyper::HeaderMap;
use hyper::body::{Body, Bytes, Incoming};
use hyper::header::CONTENT_TYPE;
use multer::{Constraints, Multipart, SizeLimit};

use crate::error::Error;
use crate::{MAX_SUBMISSION_BYTES, Settings, Submission};

pub struct Form(HashMap<String, Bytes>);

impl Form {
    pub async fn from_request(headers: &HeaderMap, body: Incoming) -> Result<Self, Error> {
        if body.size_hint().lower() > MAX_SUBMISSION_BYTES {
            return Err(Error::SubmissionTooLarge { max_bytes: MAX_SUBMISSION_BYTES });
        }
        Self::parse_multipart(headers, body).await.map_err(|error| match error {
            multer::Error::StreamSizeExceeded { .. } => Error::SubmissionTooLarge { max_bytes: MAX_SUBMISSION_BYTES },
            _ => Error::MalformedForm(error),
        })
    }

    async fn parse_multipart(headers: &HeaderMap, body: Incoming) -> multer::Result<Self> {
        let content_type =
            headers.get(CONTENT_TYPE).and_then(|content_type| content_type.to_str().ok()).unwrap_or_default();
        let constraints = Constraints::new().size_limit(SizeLimit::new().whole_stream(MAX_SUBMISSION_BYTES));
        let mut parts =
            Multipart::with_constraints(body.into_data_stream(), multer::parse_boundary(content_type)?, constraints);
        let mut fields = HashMap::new();
        while let Some(part) = parts.next_field().await? {
            fields.insert(part.name().unwrap_or_default().to_owned(), part.bytes().await?);
        }
        Ok(Self(fields))
    }

    fn get_bytes(&self, name: &str) -> &[u8] {
        self.0.get(name).map_or(&[], |bytes| bytes)
    }

    pub fn get_text(&self, name: &str) -> String {
        String::from_utf8_lossy(self.get_bytes(name)).trim().replace("\r\n", "\n")
    }

    pub fn to_submission(&self) -> Result<Submission, Error> {
        let get_optional_text = |name| Some(self.get_text(name)).filter(|text| !text.is_empty());
        let drift = get_optional_text("drift")
            .map(|value| value.parse().map_err(|_| Error::InvalidDrift { value }))
            .transpose()?;
        let settings = Settings {
            audience: get_optional_text("audience"),
            acs: get_optional_text("acs"),
            arrival_time: get_optional_text("at"),
            request_id: get_optional_text("request_id"),
            name_id_format: get_optional_text("name_id_format"),
            attributes: self
                .get_text("attributes")
                .split(',')
                .map(str::trim)
                .filter(|name| !name.is_empty())
                .map(Into::into)
                .collect(),
            drift,
            signed_assertions: get_optional_text("signed_assertions").is_some(),
        };
        let [response, metadata, key] = ["response", "metadata", "key"].map(|name| self.get_bytes(name).to_vec());
        Ok(Submission { settings, narrative: self.get_text("narrative").into(), response, metadata, key })
    }
}
