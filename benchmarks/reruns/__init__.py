"""Run coding agents' real CLIs on a scripted model, to check our readers and `what_if`."""
