//! These run on Ferro, or on the plugin that `PJRT_TEST_PLUGIN` names.

mod arrays;
mod devices;
mod execution;
mod graph;
mod model;

use std::env;

use pjrt::{Client, ClientOptions, Plugin};

fn load_plugin() -> Plugin {
    env::var_os("PJRT_TEST_PLUGIN").map_or_else(Plugin::cpu, Plugin::load).unwrap()
}

fn create_client() -> Client {
    Client::new(load_plugin(), &ClientOptions::new().set("cpu_device_count", 2)).unwrap()
}
