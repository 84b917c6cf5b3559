//! Which prompts are reused, and between whom.

use terminator_engine::scripted::Scripted;
use terminator_engine::*;
use terminator_step::Token;

use crate::toy::*;

fn checksum(context: &[Token]) -> Token {
    context.iter().fold(context.len() as Token, |sum, token| (sum * 31 + token) % 1009) % LEAD
}

fn cached(engine: &Engine, request: Request) -> Vec<usize> {
    let read = |mut events: Events| {
        let Some(Event::Started { cached_tokens }) = events.blocking_recv() else { panic!() };
        while events.blocking_recv().is_some() {}
        cached_tokens
    };
    engine.submit(request).unwrap().into_iter().map(read).collect()
}

#[test]
fn a_second_turn_reuses_the_common_prefix_of_prompt_and_output() {
    let engine = start(checksum);
    let mut chat = vec![1; 40];
    chat.extend(Reply::of(&engine, request(&chat, 60)).ids());
    assert_eq!(cached(&engine, request(&chat, 1)), [96]);
    chat[70] = TRAIL;
    assert_eq!(cached(&engine, request(&chat, 1)), [64]);
}

#[test]
fn scopes_share_nothing() {
    let engine = start(checksum);
    let scoped = |scope: &[u8]| Request { cache_scope: scope.to_vec(), ..request(&[1; 40], 1) };
    let hits = [b"a", b"b", b"a"].map(|scope| cached(&engine, scoped(scope))[0]);
    assert_eq!(hits, [0, 0, 32]);
}

#[test]
fn choices_share_their_prompt_even_with_prefix_caching_off() {
    let config = Config { prefix_caching: false, ..Config::default() };
    let engine = Engine::start(Box::new(Scripted::new(VOCABULARY, checksum)), config);
    for _ in 0..2 {
        assert_eq!(cached(&engine, Request { n: 3, ..request(&[1; 600], 5) }), [0, 592, 592]);
    }
    assert_eq!((engine.stats().prompt_tokens.get(), engine.stats().cached_tokens.get()), (1200, 0));
}
