//! The engine through its public API, on scripted models.

mod cache;
mod exits;
mod lifecycle;
mod naive;
mod speculation;
mod toy;
mod trials;
