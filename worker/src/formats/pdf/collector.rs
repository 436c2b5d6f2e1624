//! Collects the characters that pdf-extract emits, page by page. Its own per-page functions take quadratic time, and
//! stop without an error at the first page that fails.

use pdf_extract::{MediaBox, OutputDev, OutputError, Transform};

use crate::formats::error::check_text_length;

#[derive(Default)]
pub struct TextCollector {
    pub pages: Vec<PageText>,
    /// The total length of the collected text. Extraction stops when it exceeds the limit.
    pub text_bytes: usize,
    current_page: PageText,
    /// The position, in points, at which the previous glyph ended.
    last_glyph_end: (f64, f64),
}

#[derive(Default)]
pub struct PageText {
    pub text: String,
    pub glyph_count: usize,
    /// In square points.
    pub area: f64,
}

impl OutputDev for TextCollector {
    fn output_character(
        &mut self,
        transform: &Transform,
        width: f64,
        spacing: f64,
        font_size: f64,
        glyph: &str,
    ) -> Result<(), OutputError> {
        // The distance from the last glyph, in ems along and across the baseline, so that rotation does not matter.
        let scale = transform.m11.hypot(transform.m12);
        let (delta_x, delta_y) = (transform.m31 - self.last_glyph_end.0, transform.m32 - self.last_glyph_end.1);
        let along = (delta_x * transform.m11 + delta_y * transform.m12) / (scale * scale * font_size);
        let across = (delta_y * transform.m11 - delta_x * transform.m12) / (scale * scale * font_size);
        let advance = width * font_size + spacing;
        self.last_glyph_end = (transform.m31 + advance * transform.m11, transform.m32 + advance * transform.m12);

        let text = &mut self.current_page.text;
        if across.abs() > 0.5 {
            text.push('\n');
        } else if !(-1.0..0.15).contains(&along) && !text.ends_with(' ') && glyph != " " {
            text.push(' ');
        }
        // A glyph may have no Unicode mapping. Dropping it could turn 1,240 into 1,40.
        let glyph = if glyph.is_empty() || glyph == "\0" { "\u{fffd}" } else { glyph };
        text.push_str(glyph);
        self.current_page.glyph_count += 1;
        self.text_bytes += glyph.len();
        check_text_length(self.text_bytes).map_err(|_| std::fmt::Error.into())
    }

    fn end_page(&mut self) -> Result<(), OutputError> {
        self.pages.push(std::mem::take(&mut self.current_page));
        Ok(())
    }

    fn begin_page(&mut self, _: u32, media_box: &MediaBox, _: Option<(f64, f64, f64, f64)>) -> Result<(), OutputError> {
        self.current_page.area = ((media_box.urx - media_box.llx) * (media_box.ury - media_box.lly)).abs();
        Ok(())
    }

    fn begin_word(&mut self) -> Result<(), OutputError> {
        Ok(())
    }

    fn end_word(&mut self) -> Result<(), OutputError> {
        Ok(())
    }

    fn end_line(&mut self) -> Result<(), OutputError> {
        Ok(())
    }
}
