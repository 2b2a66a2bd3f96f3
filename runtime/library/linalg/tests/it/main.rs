//! Each op is held to the properties that define it, in all four types and on both sides of each size threshold.

mod factor;
mod families;
mod harness;
mod ratios;
mod spectrum;
