from sdp.cli import main

main()
