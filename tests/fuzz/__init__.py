"""Random graphs and damaged files, each tried in a process of its own. See CONTRIBUTING.md."""
