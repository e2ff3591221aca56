"""What the tests share: targets, cases, references and bounds."""
