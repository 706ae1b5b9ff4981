"""Readers of annotation formats. Each fills a `Collector`, which checks the rows and makes the one `Dataset`."""
