"""Training and fine-tuning. This package imports vggdeploy, never the reverse."""
