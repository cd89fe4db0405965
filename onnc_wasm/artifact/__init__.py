"""What a build is made of, as the targets that write it and the hosts that run it agree."""
