"""Relax programs. They are generated, stored, interpreted and reduced as data, without TVM."""
