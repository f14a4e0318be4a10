# Stands in for a groundwater model: the drawdown 30 m and 90 m from a pump, by the formula of Cooper and Jacob.
BEGIN {
    pumping = 800  # m3 a day
    split("0.1 0.3 1 3 30", days)
    print "distance day drawdown"
}
{
    transmissivity = $1
    storativity = $2
    for (distance = 30; distance <= 90; distance += 60)
        for (i = 1; i <= 5; i++) {
            reach = 2.25 * transmissivity * days[i] / (storativity * distance ^ 2)
            print distance, days[i], pumping / (4 * 3.14159265 * transmissivity) * log(reach)
        }
}
