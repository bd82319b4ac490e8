"""What was known about earlier jobs at a moment, kept up to date event by event.

Training, the live service and the replay all take their features from here.
"""
