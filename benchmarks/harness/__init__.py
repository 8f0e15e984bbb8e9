"""The runner, the report format, the targets and the synthetic inputs."""
