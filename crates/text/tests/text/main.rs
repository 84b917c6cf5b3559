mod gbnf;
mod grammar;
mod models;
mod one_of;
mod prompt;
mod splits;
mod stream;
mod tokenizer;
