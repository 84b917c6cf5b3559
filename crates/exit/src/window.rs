//! The vote that ends a thought.

use std::collections::VecDeque;

/// Fires when it is full and strictly more than half of it votes.
#[derive(Clone)]
pub struct Window {
    size: usize,
    threshold: f32,
    /// Oldest first.
    latest: VecDeque<bool>,
    votes: usize,
}

impl Window {
    pub fn new(size: usize, threshold: f32) -> Self {
        Self { size, threshold, latest: VecDeque::new(), votes: 0 }
    }

    /// Whether the window fires on this score.
    pub fn push(&mut self, score: f32) -> bool {
        if self.latest.len() == self.size {
            self.votes -= usize::from(self.latest.pop_front() == Some(true));
        }
        let vote = score.is_finite() && score > self.threshold;
        self.latest.push_back(vote);
        self.votes += usize::from(vote);
        self.could_fire_on(0)
    }

    /// Whether the window would fire on the last of `more` scores if they all voted. It cannot
    /// fire on an earlier one otherwise, so until this holds those scores can wait.
    pub fn could_fire_on(&self, more: usize) -> bool {
        let Some(leaving) = (self.latest.len() + more).checked_sub(self.size) else {
            return false;
        };
        let lost = self.latest.iter().take(leaving).filter(|&&vote| vote).count();
        self.votes - lost + more > self.size / 2
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn first_fire(scores: &[f32]) -> Option<usize> {
        let mut window = Window::new(10, 0.7);
        scores.iter().position(|&score| window.push(score)).map(|index| index + 1)
    }

    #[test]
    fn six_of_a_full_ten_fire_and_five_do_not() {
        assert_eq!(first_fire(&[0.9; 30]), Some(10));
        assert_eq!(first_fire(&[[0.1; 20], [0.9; 20]].concat()), Some(26));
        assert_eq!(first_fire(&[0.1, 0.9].repeat(20)), None);
    }

    #[test]
    fn the_threshold_itself_and_non_finite_scores_do_not_vote() {
        for score in [0.7, f32::NAN, f32::INFINITY] {
            assert_eq!(first_fire(&[score; 30]), None);
        }
    }
}
