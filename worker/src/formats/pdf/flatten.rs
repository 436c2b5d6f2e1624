//! Rewrites a page as one stream of text operators. Without this, pdf-extract silently truncates a damaged stream,
//! ignores the `'` and `"` operators, parses images as content streams, and confuses a form XObject's fonts with the
//! page's.

use std::fmt::Display;

use pdf_extract::content::{Content, Operation};
use pdf_extract::{Dictionary, Document, Object, ObjectId, Stream};

use super::error::make_damaged_page_error;
use super::{content, inflate};
use crate::formats::ParseError;
use crate::formats::limits::MAX_DEPTH;

/// Measurements of a page's content, for validating its extracted text.
#[derive(Default)]
pub struct PageStatistics {
    /// In square points. `None` if the page has no image or curve.
    pub image_area: Option<f64>,
    pub string_bytes: usize,
}

/// `remaining_bytes` is the remaining decompression limit, and is reduced by this page's streams.
pub fn flatten_page(
    document: &mut Document,
    id: ObjectId,
    page_number: u32,
    remaining_bytes: &mut u64,
) -> Result<PageStatistics, ParseError> {
    let mut flattener = PageFlattener {
        document,
        page_number,
        remaining_bytes,
        operations: Vec::new(),
        fonts: Dictionary::new(),
        statistics: PageStatistics::default(),
    };
    flattener.append_page(id)?;
    let PageFlattener { operations, fonts, mut statistics, .. } = flattener;
    statistics.string_bytes = operations.iter().flat_map(|operation| &operation.operands).map(count_string_bytes).sum();

    let content = Content { operations }.encode().map_err(|error| make_damaged_page_error(page_number, error))?;
    let content = document.add_object(Stream::new(Dictionary::new(), content));
    let page = document.get_dictionary_mut(id).map_err(|error| make_damaged_page_error(page_number, error))?;
    page.set("Contents", content);
    page.set("Resources", Dictionary::from_iter([("Font", fonts.into())]));
    Ok(statistics)
}

struct PageFlattener<'a> {
    document: &'a Document,
    page_number: u32,
    remaining_bytes: &'a mut u64,
    operations: Vec<Operation>,
    fonts: Dictionary,
    statistics: PageStatistics,
}

/// The resources of a content stream. `owner` disambiguates its font names from those of other streams on the page.
#[derive(Clone, Copy)]
struct Scope<'a> {
    resources: Option<&'a Dictionary>,
    owner: ObjectId,
    depth: usize,
    /// The area scale of the current transformation matrix. An image is a unit square, so this equals its area.
    area_scale: f64,
}

impl<'a> PageFlattener<'a> {
    fn append_page(&mut self, id: ObjectId) -> Result<(), ParseError> {
        let document = self.document;
        let mut content = Vec::new();
        for stream in document.get_page_contents(id) {
            content.extend(self.inflate_stream(self.get_stream(stream)?)?);
            content.push(b'\n');
        }
        let get_parent = |node: &&'a Dictionary| document.get_dict_in_dict(node, b"Parent").ok();
        let resources = std::iter::successors(document.get_dictionary(id).ok(), get_parent)
            .take(MAX_DEPTH)
            .find_map(|node| document.get_dict_in_dict(node, b"Resources").ok());
        self.append_content(&content, Scope { resources, owner: id, depth: 0, area_scale: 1.0 })
    }

    fn append_content(&mut self, content: &[u8], mut scope: Scope<'a>) -> Result<(), ParseError> {
        let mut saved_scopes = Vec::new();
        for mut operation in content::parse_operations(content)
            .ok_or_else(|| self.make_damaged_error("its content stream is malformed"))?
        {
            match (operation.operator.as_str(), operation.operands.as_mut_slice()) {
                ("Tf", [Object::Name(name), _]) => {
                    let font = self.find_resource(scope, b"Font", name)?;
                    name.extend(format!("-{}", scope.owner.0).bytes());
                    self.fonts.set(name.clone(), font.clone());
                }
                ("Do", [Object::Name(name)]) => self.append_xobject(name, scope)?,
                ("'", [text]) => self.show_on_next_line(text),
                ("\"", [word_spacing, character_spacing, text]) => {
                    self.emit_operation("Tw", std::slice::from_ref(word_spacing));
                    self.emit_operation("Tc", std::slice::from_ref(character_spacing));
                    self.show_on_next_line(text);
                }
                // Curves count as images, since text converted to outlines cannot be extracted either.
                ("c" | "v" | "y", _) => self.add_image_area(0.0),
                ("BI", _) => self.add_image_area(scope.area_scale),
                ("q", _) => saved_scopes.push(scope),
                ("Q", _) => scope = saved_scopes.pop().unwrap_or(scope),
                ("cm", matrix) => scope.area_scale *= compute_area_scale(matrix),
                _ => {}
            }
            if operation.operator.starts_with('T') || matches!(&*operation.operator, "q" | "Q" | "cm" | "BT" | "ET") {
                self.operations.push(operation);
            }
        }
        Ok(())
    }

    fn append_xobject(&mut self, name: &[u8], mut scope: Scope<'a>) -> Result<(), ParseError> {
        let id = self
            .find_resource(scope, b"XObject", name)?
            .as_reference()
            .map_err(|error| self.make_damaged_error(error))?;
        let object = self.get_stream(id)?;
        if !matches!(object.dict.get(b"Subtype").and_then(Object::as_name), Ok(b"Form")) {
            self.add_image_area(scope.area_scale);
            return Ok(());
        }
        if scope.depth == MAX_DEPTH {
            return Err(ParseError::NestingTooDeep);
        }
        let resources = self.document.get_dict_in_dict(&object.dict, b"Resources").ok().or(scope.resources);
        let content = self.inflate_stream(object)?;
        self.emit_operation("q", &[]);
        if let Ok(matrix) = object.dict.get(b"Matrix").and_then(Object::as_array) {
            self.emit_operation("cm", matrix);
            scope.area_scale *= compute_area_scale(matrix);
        }
        self.append_content(&content, Scope { resources, owner: id, depth: scope.depth + 1, ..scope })?;
        self.emit_operation("Q", &[]);
        Ok(())
    }

    fn inflate_stream(&mut self, stream: &Stream) -> Result<Vec<u8>, ParseError> {
        let bytes = inflate::inflate_stream(stream, *self.remaining_bytes)?;
        *self.remaining_bytes -= bytes.len() as u64;
        Ok(bytes)
    }

    fn find_resource(&self, scope: Scope<'a>, kind: &[u8], name: &[u8]) -> Result<&'a Object, ParseError> {
        scope
            .resources
            .and_then(|resources| self.document.get_dict_in_dict(resources, kind).ok()?.get(name).ok())
            .ok_or_else(|| self.make_damaged_error("a font or XObject is missing"))
    }

    fn get_stream(&self, id: ObjectId) -> Result<&'a Stream, ParseError> {
        self.document.get_object(id).and_then(Object::as_stream).map_err(|error| self.make_damaged_error(error))
    }

    fn add_image_area(&mut self, area: f64) {
        *self.statistics.image_area.get_or_insert(0.0) += area;
    }

    fn show_on_next_line(&mut self, text: &Object) {
        self.emit_operation("T*", &[]);
        self.emit_operation("Tj", std::slice::from_ref(text));
    }

    fn emit_operation(&mut self, operator: &str, operands: &[Object]) {
        self.operations.push(Operation::new(operator, operands.to_vec()));
    }

    fn make_damaged_error(&self, detail: impl Display) -> ParseError {
        make_damaged_page_error(self.page_number, detail)
    }
}

fn count_string_bytes(operand: &Object) -> usize {
    match operand {
        Object::String(bytes, _) => bytes.len(),
        Object::Array(items) => items.iter().map(count_string_bytes).sum(),
        _ => 0,
    }
}

fn compute_area_scale(matrix: &[Object]) -> f64 {
    let [a, b, c, d] =
        std::array::from_fn(|index| matrix.get(index).and_then(|element| element.as_float().ok()).unwrap_or(0.0));
    (a * d - b * c).abs().into()
}
