from pathlib import Path

SCRIPT = Path(__file__).with_name("typed_script.py")
# "started" would stand twice if a worker imported the script.
PRINTED = "started\nTN 8x2x8 f32 True\n128.0 1\n"
