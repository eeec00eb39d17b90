"""The command line and all offline work. Its modules are not a public interface."""
