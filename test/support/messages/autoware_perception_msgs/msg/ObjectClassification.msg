uint8 UNKNOWN=0
uint8 CAR=1
uint8 TRUCK=2
uint8 BICYCLE=6
uint8 PEDESTRIAN=7
uint8 label
float32 probability
