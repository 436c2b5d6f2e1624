//! Drives the real binary, as a user would.

mod imported;
mod office;
mod rig;
mod sitting;
mod study;

mod agent;
mod arms;
mod corpora;
mod council;
mod desk;
mod disks;
mod editing;
mod evidence;
mod examples;
mod extract;
mod forgeries;
mod inert;
mod injecagent;
mod interruptions;
mod invariants;
mod jobs;
mod load;
mod mcp;
mod mcp_tools;
mod operations;
mod package;
mod published;
mod quotes;
mod refusals;
mod releases;
mod seeds;
mod shards;
mod slips;
mod slurm;
mod starter;
