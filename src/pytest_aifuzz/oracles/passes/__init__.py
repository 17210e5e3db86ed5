"""Judges what a pass makes of a program, blames one of several, and notes what the search and a finding need."""
