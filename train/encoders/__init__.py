"""Pretrained image networks: their files, their readers, and their layers."""
