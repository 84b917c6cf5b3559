//! A summary for people: one HTML page that needs no other file, and a table for the terminal.

mod example;
mod figures;
mod plot;
mod table;

use std::collections::BTreeMap;
use std::path::Path;
use std::{fmt, fs};

use anyhow::{Context, Result};
use minijinja::Environment;
use minijinja::value::Serde;
use serde::Deserialize;
use serde_json::{Value, json};
use terminator_lab::store::{self, Version};

use crate::method::Method;
use crate::summary::{Row, Summary};
pub use example::Example;
use table::{COLUMNS, Cell, TERMINAL_COLUMNS};

/// What the transfer table takes from another evaluation.
#[derive(Deserialize)]
pub struct Comparison {
    #[serde(rename = "format_version")]
    _version: Version,
    settings: Value,
    sources: BTreeMap<String, Row>,
}

impl Comparison {
    pub fn read(folder: &Path) -> Result<Self> {
        let path = folder.join(Summary::JSON);
        let read = || anyhow::Ok(serde_json::from_slice(&fs::read(&path)?)?);
        read().with_context(|| format!("cannot compare with {}", path.display()))
    }
}

impl Summary {
    pub const JSON: &str = "eval.json";
    pub const PAGE: &str = "report.html";

    pub fn write(&self, folder: &Path, others: &[Comparison]) -> Result<()> {
        let json = serde_json::to_string_pretty(self)? + "\n";
        store::write_whole(&folder.join(Self::JSON), json.as_bytes())?;
        store::write_whole(&folder.join(Self::PAGE), self.page(others)?.as_bytes())
    }

    fn page(&self, others: &[Comparison]) -> Result<String> {
        let lines = |rows: Vec<&Row>| -> Vec<_> {
            let line = |row: &Row| {
                let cells = COLUMNS.map(|column| (column.cell)(row));
                json!({ "name": row.method.to_string(), "served": row.method == self.served, "cells": cells })
            };
            rows.into_iter().map(line).collect()
        };
        let variables = json!({
            "summary": self,
            "settings": serde_json::to_string_pretty(&self.settings)?,
            "served": self.served.to_string(),
            "lead": Cell::points(self.lead_over_budget),
            "columns": COLUMNS.map(|column| column.title),
            "main_rows": lines(self.main_rows()),
            "sweep_rows": lines(self.sweep_rows()),
            "frontier": figures::frontier(self),
            "examples": self.examples,
            "confidence": figures::confidence(&self.analyses),
            "words": figures::words(&self.analyses),
            "truncation": figures::truncation(self),
            "exit_error": figures::exit_error(&self.analyses),
            "transfer": self.transfer(others),
        });
        // The name's extension is what makes the template escape every value.
        let page = include_str!("page.html");
        Ok(Environment::new().render_named_str(Self::PAGE, page, Serde(&variables))?)
    }

    /// The method, and then its equal budget if it has one.
    fn pair(&self, method: Method) -> impl Iterator<Item = &Row> {
        let wanted = move |it: Method| it == method || it.is_budget_for(method);
        self.methods.iter().filter(move |row| wanted(row.method))
    }

    /// Of a sweep, only the card's threshold.
    fn main_rows(&self) -> Vec<&Row> {
        let rows = self.methods.iter().flat_map(|row| match row.method {
            method if method == self.served => self.pair(method).collect(),
            Method::Probe { .. } if !self.other_signals.contains(&row.method) => Vec::new(),
            Method::Budget { .. } | Method::Truncation { .. } => Vec::new(),
            _ => vec![row],
        });
        rows.collect()
    }

    /// Empty unless the probe ran at several thresholds.
    fn sweep_rows(&self) -> Vec<&Row> {
        let probes = self.methods.iter().filter(|it| matches!(it.method, Method::Probe { .. }));
        let sweeps = probes.clone().count() > 1;
        probes.filter(|_| sweeps).flat_map(|row| self.pair(row.method)).collect()
    }

    /// A row for each probe and threshold, and a column for each source.
    fn transfer(&self, others: &[Comparison]) -> Value {
        let others = others.iter().map(|other| (&other.settings, &other.sources));
        let mut probes = BTreeMap::<_, BTreeMap<_, _>>::new();
        for (settings, sources) in others.chain([(&self.settings, &self.sources)]) {
            for (source, row) in sources {
                let text = |key| settings[key].as_str().unwrap_or_default();
                let name = format!("{}\n{:.8}\n{}", text("probe"), text("probe_hash"), row.method);
                let cell = json!({
                    "change": Cell::points(row.accuracy_change),
                    "changed": Cell::percent(row.changed_answers),
                    "compression": Cell::percent(row.compression),
                });
                probes.entry(name).or_default().insert(source, cell);
            }
        }
        let mut sources: Vec<_> = probes.values().flat_map(BTreeMap::keys).collect();
        sources.sort();
        sources.dedup();
        json!({ "sources": sources, "probes": probes })
    }
}

/// The heart of the main table.
impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:20}", "Method")?;
        TERMINAL_COLUMNS.iter().try_for_each(|column| write!(f, "  {}", column.title))?;
        for row in self.main_rows() {
            write!(f, "\n{:20}", row.method.to_string())?;
            for column in TERMINAL_COLUMNS {
                write!(f, "  {:>1$}", (column.cell)(row).value, column.title.len())?;
            }
        }
        Ok(())
    }
}
