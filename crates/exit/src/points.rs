//! Where in a thought a trial may run.

/// The fewest tokens from one point to the next. Closer paragraphs rarely bring a new answer.
const LEAST_SPACING: usize = 24;
/// After this many tokens with no paragraph's end, a line's will do.
const LONG_PARAGRAPH: usize = 256;

/// Points depend on the text alone, so one record of a thought's trials serves every rule.
#[derive(Default)]
pub struct Points {
    since_last: usize,
    /// How many line breaks the text ends with.
    line_breaks: usize,
}

impl Points {
    /// Takes in the thought's next token, and says whether a point follows it.
    pub fn read(&mut self, bytes: &[u8]) -> bool {
        let line_breaks = bytes.iter().rev().take_while(|&&byte| byte == b'\n').count();
        let before = if line_breaks == bytes.len() { self.line_breaks } else { 0 };
        self.line_breaks = before + line_breaks;
        self.since_last += 1;
        let is_point = match self.line_breaks {
            0 => false,
            1 => self.since_last >= LONG_PARAGRAPH,
            _ => self.since_last >= LEAST_SPACING,
        };
        if is_point {
            self.since_last = 0;
        }
        is_point
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each of `runs` is a token and how often it comes.
    fn points(runs: &[(&str, usize)]) -> Vec<usize> {
        let mut points = Points::default();
        let tokens = runs.iter().flat_map(|&(token, count)| std::iter::repeat_n(token, count));
        (1..).zip(tokens).filter(|(_, it)| points.read(it.as_bytes())).map(|it| it.0).collect()
    }

    #[test]
    fn a_paragraph_ends_in_one_token_or_several() {
        assert_eq!(points(&[("a", 30), (".\n\n", 1), ("a", 30), (".\n", 1), ("\n", 1)]), [31, 63]);
        assert_eq!(points(&[("a", 30), ("\n\nb", 1), ("a\n", 2)]), [0; 0]);
    }

    #[test]
    fn short_paragraphs_are_joined_and_long_ones_split_at_a_line() {
        assert_eq!(points(&[("a\n\n", 50)]), [24, 48]);
        assert_eq!(points(&[("a\n", 600)]), [256, 512]);
    }
}
