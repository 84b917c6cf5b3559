//! Decides which sequences run in a step and how many rows each gets.

use std::collections::VecDeque;
use std::sync::Arc;

use terminator_step::{Limits, PAGE_TOKENS};

use crate::Stats;
use crate::draft::Guess;
use crate::pages::Pool;
use crate::sequence::{Seat, Sequence};

/// What drafts may add to a step's time by filling all of its cheap rows, as a share of that time.
const COST_OF_CHEAP_ROWS: f32 = 0.4;

/// First come, first served: `running` and then `waiting` are in order of arrival.
pub struct Scheduler {
    pub running: Vec<Sequence>,
    pub waiting: VecDeque<Sequence>,
    limits: Limits,
    pool: Pool,
    free_stashes: Vec<usize>,
    stats: Arc<Stats>,
}

impl Scheduler {
    pub fn new(limits: Limits, idle_cache_tokens: usize, stats: Arc<Stats>) -> Self {
        Self {
            running: Vec::new(),
            waiting: VecDeque::new(),
            limits,
            pool: Pool::new(limits.pages, idle_cache_tokens / PAGE_TOKENS),
            free_stashes: (0..limits.sequences.min(limits.rows)).rev().collect(),
            stats,
        }
    }

    pub fn is_idle(&self) -> bool {
        self.running.is_empty() && self.waiting.is_empty()
    }

    /// Gives every running sequence that is ready at least one row, so that a long prompt stalls
    /// nobody. The rows left go to prompts in order, then to new arrivals, then to drafts:
    /// those of trials first.
    pub fn plan(&mut self) {
        let preempted = self.find_pages();
        let mut rows = self.limits.rows - self.running.len();
        for sequence in &mut self.running {
            if sequence.prepare() {
                let more = rows.min(sequence.uncached() - 1);
                sequence.seat.rows = 1 + more;
                rows -= more;
            }
        }
        while rows > 0
            && !preempted
            && let Some(taken) = self.admit(rows)
        {
            rows -= taken;
        }
        let outputs = self.limits.outputs.saturating_sub(self.running.len());
        rows -= self.add_trial_drafts(rows.min(outputs));
        self.add_drafts(self.limits.rows - rows);
        self.report();
    }

    /// Offers the step's full pages for reuse and lets go of the sequences that are done.
    pub fn retire(&mut self) {
        for sequence in &mut self.running {
            let computed = sequence.computed();
            self.pool.publish(&mut sequence.table, &sequence.tokens[..computed]);
        }
        let mut done: Vec<_> = self.running.extract_if(.., |it| it.outlet.is_done()).collect();
        done.iter_mut().for_each(|sequence| self.unseat(sequence));
        // Before `done` drops, so that whoever reads a last event finds the counters settled.
        self.report();
    }

    /// When pages run out, trials give way first. Then the newest sequence goes back to the queue, to
    /// be computed again from whatever is left of it in the prefix cache. Returns whether any did.
    fn find_pages(&mut self) -> bool {
        let (mut index, before) = (0, self.running.len());
        while let Some(sequence) = self.running.get_mut(index) {
            if self.pool.grow(&mut sequence.table, sequence.tokens.len()) {
                index += 1;
            } else if self.reclaim_pages() {
                index = 0;
            } else if let Some(mut newest) = self.running.pop() {
                newest.postpone_trial();
                self.unseat(&mut newest);
                self.waiting.push_front(newest);
                self.stats.preemptions.add(1);
            }
        }
        self.running.len() < before
    }

    /// Skips the open trials that may be skipped, and takes back the pages that no token needs yet. Returns whether
    /// that changed anything.
    fn reclaim_pages(&mut self) -> bool {
        let (available, mut skipped) = (self.pool.available(), 0);
        for sequence in &mut self.running {
            skipped += usize::from(sequence.skip_trial());
            self.pool.trim(&mut sequence.table, sequence.tokens.len());
        }
        self.stats.skipped_trials.add(skipped);
        skipped > 0 || self.pool.available() > available
    }

    /// Starts the next waiting sequence with up to `rows` rows, and returns how many it took.
    fn admit(&mut self, rows: usize) -> Option<usize> {
        while self.waiting.pop_front_if(|next| next.outlet.is_done()).is_some() {}
        let stash = *self.free_stashes.last()?;
        let next = self.waiting.front_mut()?;
        // A page of headroom for each running sequence keeps an admission from being undone at once.
        let headroom = self.running.len();
        let found = self.pool.find(&next.table, next.reusable());
        let cached = found.len() * PAGE_TOKENS;
        // One step's wait lets the choices of a request, and requests that arrive together with
        // one system prompt, share pages instead of each computing them.
        let will_find_more = cached + PAGE_TOKENS <= next.reusable()
            && self.running.iter().any(|other| other.table.is_filling(&next.table, found.len()));
        if will_find_more || !self.pool.adopt(&mut next.table, found, next.tokens.len(), headroom) {
            return None;
        }
        let rows = rows.min(next.tokens.len() - cached);
        next.seat = Seat { stash, cached, rows };
        next.outlet.start(cached);
        self.free_stashes.pop();
        self.running.extend(self.waiting.pop_front());
        Some(rows)
    }

    /// Most trials repeat the one before, which as a draft makes them one step. Its rows would run
    /// anyway, so they need not be cheap ones. Returns how many of the `spare` rows it took.
    fn add_trial_drafts(&mut self, spare: usize) -> usize {
        let mut taken = 0;
        for sequence in &mut self.running {
            let draft = sequence.trial_draft(spare - taken);
            let length = sequence.tokens.len() + draft.len();
            if !draft.is_empty() && self.pool.grow(&mut sequence.table, length) {
                taken += draft.len();
                sequence.add_draft(draft);
            }
        }
        taken
    }

    /// Fills the cheap rows that the step has left with the likeliest guesses. Under load there
    /// are none left, and a guess too unlikely to repay its row is left out.
    fn add_drafts(&mut self, planned_rows: usize) {
        let Limits { cheap_rows, rows, outputs, .. } = self.limits;
        let spare = cheap_rows.min(rows).min(outputs).saturating_sub(planned_rows);
        if spare == 0 {
            return;
        }
        // A row slows every sequence and helps only one.
        let least_chance = COST_OF_CHEAP_ROWS / cheap_rows as f32 * self.running.len() as f32;
        let drafts: Vec<Vec<Guess>> =
            self.running.iter_mut().map(|it| it.propose(spare, least_chance)).collect();

        // Chances fall along a draft, so the likeliest guesses overall are a prefix of each.
        let mut ranked: Vec<(usize, f32)> = (drafts.iter().enumerate())
            .flat_map(|(owner, draft)| draft.iter().map(move |guess| (owner, guess.chance)))
            .collect();
        ranked.sort_by(|a, b| b.1.total_cmp(&a.1));
        ranked.truncate(spare);
        for (owner, (sequence, draft)) in self.running.iter_mut().zip(&drafts).enumerate() {
            let length = ranked.iter().filter(|guess| guess.0 == owner).count();
            if length > 0 && self.pool.grow(&mut sequence.table, sequence.tokens.len() + length) {
                sequence.add_draft(draft[..length].iter().map(|guess| guess.token).collect());
            }
        }
    }

    fn unseat(&mut self, sequence: &mut Sequence) {
        self.pool.release(&mut sequence.table);
        self.free_stashes.push(sequence.seat.stash);
    }

    fn report(&self) {
        self.stats.running.set(self.running.len());
        self.stats.pages_in_use.set(self.pool.held());
    }
}
