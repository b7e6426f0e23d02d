"""HMM topologies and the transition model."""
