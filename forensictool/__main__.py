from forensictool.cli import main

main()
