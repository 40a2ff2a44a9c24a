"""Prove the fabric, and name the node that slows it down."""
