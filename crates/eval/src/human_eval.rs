//! Hands code to HumanEval's own harness, and takes its verdicts back. No code is run here.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use terminator_lab::{jsonl, store};

use crate::attempt::Attempt;
use crate::method::Method;

#[derive(PartialEq, Serialize, Deserialize)]
struct Sample {
    task_id: String,
    completion: String,
}

#[derive(Deserialize)]
struct Verdict {
    #[serde(flatten)]
    sample: Sample,
    passed: bool,
}

/// The last fenced block that defines a function, else the first, else the whole reply.
/// The harness appends it to the prompt, whose function a whole one then replaces.
pub fn completion(reply: &str) -> String {
    let blocks = reply.split("```").skip(1).step_by(2);
    let blocks: Vec<_> = blocks.filter_map(|block| Some(block.split_once('\n')?.1)).collect();
    let code = blocks.iter().rfind(|code| code.contains("def ")).or(blocks.first());
    format!("\n{}", code.copied().unwrap_or(reply))
}

/// Writes a file of samples for each method, and grades those that the harness has been run on.
pub fn exchange(folder: &Path, task_ids: &[String], attempts: &mut [Attempt]) -> Result<()> {
    fs::create_dir_all(folder).with_context(|| format!("cannot make {}", folder.display()))?;
    let methods: Vec<_> = attempts[0].outcomes.iter().map(|it| it.outcome.method).collect();
    for (index, method) in methods.into_iter().enumerate() {
        let sample = |attempt: &Attempt| Sample {
            task_id: task_ids[attempt.sample_idx as usize].clone(),
            completion: attempt.outcomes[index].answer.clone().unwrap_or_default(),
        };
        let lines =
            attempts.iter().map(|attempt| Ok(serde_json::to_string(&sample(attempt))? + "\n"));
        let path = folder.join(file_name(method));
        store::write_whole(&path, lines.collect::<Result<String>>()?.as_bytes())?;

        let results = store::with_suffix(&path, "_results.jsonl");
        if results.exists() {
            let verdicts: Vec<Verdict> = jsonl::read(&results)?.collect::<Result<_>>()?;
            ensure!(
                verdicts.len() == attempts.len()
                    && verdicts
                        .iter()
                        .zip(&*attempts)
                        .all(|(it, attempt)| it.sample == sample(attempt)),
                "{} is about other samples than {}: run the harness again",
                results.display(),
                path.display()
            );
            for (verdict, attempt) in verdicts.iter().zip(&mut *attempts) {
                attempt.outcomes[index].correct = Some(verdict.passed);
            }
        }
    }
    Ok(())
}

fn file_name(method: Method) -> String {
    let name = match method {
        Method::Budget { threshold: Some(threshold), .. } => format!("budget at {threshold}"),
        Method::Budget { threshold: None, .. } => "budget".into(),
        other => other.to_string(),
    };
    name.to_lowercase().replace(' ', "-").replace(['%', ','], "") + ".jsonl"
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_completion_is_the_function_and_not_the_example_after_it() {
        let reply = "First:\n```python\ndef f(): pass\n```\nBetter:\n```py\ndef f():\n    return 1\n```\n\
                     Use it so:\n```\nf()\n```";
        assert_eq!(completion(reply), "\ndef f():\n    return 1\n");
        assert_eq!(completion("```python\n    return 1\n```"), "\n    return 1\n");
        assert_eq!(completion("    return 1"), "\n    return 1");
    }
}
