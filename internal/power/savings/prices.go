package savings

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"

	"dormouse.dev/dormouse/api/v1alpha1"
)

// DefaultPrices are OpenCost's, which are about those of a large cloud in the United States.
var DefaultPrices = v1alpha1.Prices{CPUHour: "0.031611", MemoryGiBHour: "0.004237", Currency: "USD"}

var (
	// Helm writes a small number with an exponent.
	pricePattern    = regexp.MustCompile(`^[0-9]{1,9}(\.[0-9]+)?(e-[0-9]{1,2})?$`)
	currencyPattern = regexp.MustCompile(`^[A-Z]{3}$`)
)

// CheckPrices returns an error that names each price which is not a number, and a currency that is not a code.
func CheckPrices(prices v1alpha1.Prices) error {
	_, _, err := parsePrices(prices)
	return err
}

func parsePrices(prices v1alpha1.Prices) (cpuHour, gibHour float64, _ error) {
	var mistakes []error
	parse := func(what, text string) float64 {
		if !pricePattern.MatchString(text) {
			mistakes = append(mistakes,
				fmt.Errorf("the price of %s is %q; write a number with a point and no currency, such as 0.03", what, text))
		}
		price, _ := strconv.ParseFloat(text, 64)
		return price
	}
	cpuHour = parse("a CPU-hour", prices.CPUHour)
	gibHour = parse("a GiB-hour", prices.MemoryGiBHour)
	if !currencyPattern.MatchString(prices.Currency) {
		mistakes = append(mistakes, fmt.Errorf("the currency is %q; write its three capital letters, such as EUR", prices.Currency))
	}
	return cpuHour, gibHour, errors.Join(mistakes...)
}
