"""What machines are sent: the agent, their files, the cloud-config and Slurm's settings."""
